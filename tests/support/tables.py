"""One small table, which the tests save in many formats."""

from datetime import date

STORED = "select * from pgmiss_data.d order by 1, 2"
DAYS = [date(2024, 1, 2), date(2024, 1, 13), date(2024, 11, 3)]
ROWS = [(1, DAYS[0], 1234.5, "a"), (1, DAYS[1], None, "b"), (2, DAYS[2], -3, None)]
CLEAN = "id,day,x,kind\n1,2024-01-02,1234.5,a\n1,2024-01-13,,b\n2,2024-11-03,-3,\n"
