from simshift.cli import main

main()
