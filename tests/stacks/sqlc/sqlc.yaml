version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go:
        out: sqlcsql
        package: sqlcsql
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go:
        out: sqlcpgx
        package: sqlcpgx
        sql_package: pgx/v5
