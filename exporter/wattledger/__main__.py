from wattledger.cli import main

main(prog_name="wattledger")
