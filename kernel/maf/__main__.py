from maf.cli import main

main()
