from vitalward.cli import main

main()
