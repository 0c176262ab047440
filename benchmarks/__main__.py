"""python -m benchmarks [NAME ...]"""

import sys
from importlib import import_module

ALL = (
    "med_impute",
    "visits_paper",
    "files",
    "end_to_end",
    "analyses",
    "pipeline",
    "growth",
    "views",
    "peers",
    "cluster",
    "refresh",
    "readings",
    "rules",
    "gru_speed",
    "gru_paper",
    "outcomes",
    "lstm_speed",
    "lstm_paper",
    "auto",
    "inference",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or ALL:
        if name not in ALL:
            sys.exit(f"There is no benchmark {name!r}. Use one of: {', '.join(ALL)}.")
        print(f"\n## {name}", flush=True)
        import_module(f"benchmarks.{name}").main()
