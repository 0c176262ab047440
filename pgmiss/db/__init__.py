"""PostgreSQL: connecting, installing, moving rows and publishing. It knows no method."""
