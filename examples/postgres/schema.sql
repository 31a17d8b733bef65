-- Run once, as a superuser, in an empty database.

-- The server's role owns nothing and is a member of nothing, so SET ROLE and RESET ROLE lead nowhere.
create role orders_mcp login;
alter role orders_mcp set statement_timeout = '5s';
-- Every tenant's connection has this role, and could otherwise read the others' SQL or end their queries.
alter role orders_mcp set track_activities = off;
revoke execute on function pg_cancel_backend, pg_terminate_backend from public;
revoke create on schema public from public;

-- The tenant is not kept in a setting, since any SQL can change a setting with set_config.
-- It is kept in a table that the role cannot touch, and that takes one tenant for each transaction.
create schema tenancy;
create unlogged table tenancy.entered (pid integer primary key, transaction xid8 not null, tenant text not null);

create function tenancy.enter(name text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into tenancy.entered as old values (pg_backend_pid(), pg_current_xact_id(), name)
    on conflict (pid) do update set transaction = excluded.transaction, tenant = excluded.tenant
    where old.transaction <> excluded.transaction;
    if not found then
        raise insufficient_privilege using message = 'this transaction already has a tenant';
    end if;
end $$;

create function tenancy.tenant() returns text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select tenant from tenancy.entered where pid = pg_backend_pid() and transaction = pg_current_xact_id_if_assigned()
$$;

grant usage on schema tenancy to orders_mcp;

create table orders (
    tenant text not null default tenancy.tenant(),
    item text not null,
    total integer not null
);
create index on orders (tenant);
alter table orders enable row level security;
-- The subquery has the function called once for a statement, and not once for each row.
create policy own_rows on orders using (tenant = (select tenancy.tenant()));
grant select, insert on orders to orders_mcp;

insert into orders values ('acme', 'anvil', 10), ('acme', 'rocket', 250), ('globex', 'reactor', 9000);
