import gc

from pgmiss.cli import main


def run() -> None:
    # Imports make a million objects that never die, and searching them takes half a second.
    gc.set_threshold(50_000)
    main(prog_name="pgmiss")


if __name__ == "__main__":
    run()
