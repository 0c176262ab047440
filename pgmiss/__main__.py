from pgmiss.cli import main

main(prog_name="pgmiss")
