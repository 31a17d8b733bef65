# Keeps mongodb-mcp-server to one database. Reviewed at version 1.14.0.
#
#   mcp-secure-params proxy --bind database=shop -- mongodb-mcp-server
#
# Give the server its connection string in MDB_MCP_CONNECTION_STRING.

made_for:
  title: One MongoDB database
  servers: [MongoDB MCP Server]

needs: [database]

# Closed:
# - connect, and switch-connection, which appears once connected. They lead to any other deployment.
# - list-databases and mongodb-logs, which tell of every database.
# - The tools for Atlas, which act on whole clusters and projects.
only: [
  # Documents.
  aggregate, aggregate-db, count, delete-many, explain, export, find, insert-many, update-many,
  # Collections and indexes.
  collection-indexes, collection-schema, collection-storage-size, create-collection, create-index, drop-collection,
  drop-index, list-collections, rename-collection,
  # The database itself.
  db-stats, drop-database,
  # MongoDB's public documentation.
  list-knowledge-sources, search-knowledge,
]

free: [list-knowledge-sources, search-knowledge]

confine:
  # A document in system.views is a view, whose pipeline no rule would have seen.
  collection: &plain_collection
    fits: &collection
      description: A collection of this database. Not one of the system's.
      type: string
      pattern: ^[^$\x00]+$
      not: {pattern: ^system\.}
  newName: *plain_collection

  # Stages can write to any database, read the oplog of all, and list what others are running.
  pipeline:
    fits:
      description: &pipeline_advice >-
        A pipeline may use only this database: name each collection by a plain string.
        Stages that report on the server, such as $currentOp and $changeStream, are not available.
      $ref: "#/$defs/pipeline"
      $defs: &pipeline_parts
        pipeline:
          type: array
          items: {$ref: "#/$defs/stage"}
        stage:
          type: object
          propertyNames:
            enum: [
              # These see only the documents that pass through them, or the collection that they start from.
              $addFields, $bucket, $bucketAuto, $collStats, $count, $densify, $documents, $fill, $geoNear, $group,
              $indexStats, $limit, $listSearchIndexes, $match, $project, $redact, $replaceRoot, $replaceWith, $sample,
              $search, $searchMeta, $set, $setWindowFields, $skip, $sort, $sortByCount, $unset, $unwind, $vectorSearch,
              # These name a collection or hold a pipeline, and are judged below.
              $facet, $graphLookup, $lookup, $merge, $out, $unionWith,
            ]
          properties:
            $facet:
              type: object
              additionalProperties: {$ref: "#/$defs/pipeline"}
            $lookup: &join
              type: object
              propertyNames:
                enum: [from, coll, pipeline, as, let, localField, foreignField, startWith, connectFromField,
                       connectToField, maxDepth, depthField, restrictSearchWithMatch]
              properties:
                from: *collection
                coll: *collection
                pipeline: {$ref: "#/$defs/pipeline"}
            $graphLookup: *join
            $unionWith: {anyOf: [*collection, *join]}
            $out: &destination
              anyOf:
                - *collection
                - type: object
                  additionalProperties: false
                  properties:
                    db: {const: "${value:database}"}
                    coll: *collection
                    timeseries: true
            $merge:
              anyOf:
                - *collection
                - type: object
                  propertyNames: {enum: [into, "on", let, whenMatched, whenNotMatched]}
                  properties:
                    into: *destination
                    whenMatched: {anyOf: [{type: string}, {$ref: "#/$defs/pipeline"}]}

  # explain and export take a find, a count or an aggregation as a list of one.
  method: &wrapped_query
    fits:
      description: *pipeline_advice
      $defs: *pipeline_parts
      type: array
      items:
        type: object
        properties:
          arguments:
            type: object
            propertyNames: {enum: [filter, limit, pipeline, projection, query, sort]}
            properties:
              pipeline: {$ref: "#/$defs/pipeline"}
  exportTarget: *wrapped_query

reviewed: [
  # Documents and expressions, which have no way to name another collection.
  documents, filter, projection, query, sort, update,
  # Indexes of the collection.
  definition, indexName, name, type,
  # Options. The server chooses the name of an export's file.
  dataSources, dropTarget, exportTitle, jsonExportFormat, limit, responseBytesLimit, sampleSize, upsert, verbosity,
]
