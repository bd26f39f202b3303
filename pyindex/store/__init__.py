"""The store holds all the SQL. It keeps bytes and numbers without interpreting them.

`database` opens a database and yields a `transaction`. The modules named after tables, such as
`samples` and `models`, read and write rows in one. `staging` publishes or copies a whole index.
"""
