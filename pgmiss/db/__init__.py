"""PostgreSQL: connecting, installing, moving rows and publishing. It knows no imputation method.

Only this package names the private schema. `server`, `query`, `catalog`, `datasets` and `queue`
import neither pandas nor Arrow, so that commands which use only them start quickly.
"""
