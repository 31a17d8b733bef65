// Makes a new mongod a replica set of one, so that it keeps an oplog, and gives two tenants a database each.
const { MongoClient } = require("mongodb");

const [address, theirs] = process.argv.slice(2);

async function seed() {
  const client = await MongoClient.connect(`mongodb://${address}/?directConnection=true`);
  const admin = client.db("admin");
  await admin.command({ replSetInitiate: { _id: "test", members: [{ _id: 0, host: address }] } });
  while (!(await admin.command({ hello: 1 })).isWritablePrimary) await new Promise((done) => setTimeout(done, 50));
  await client.db("shop").collection("orders").insertOne({ item: "anvil" });
  await client.db("rival").collection("orders").insertOne({ item: theirs });
  await client.db("rival").createCollection(theirs);
  await client.close();
}

seed();
