"""The store on PostgreSQL. Only those who use it import it, as asyncpg is an extra."""
