from maf_gateway.cli import main

main()
