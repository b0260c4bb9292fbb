from gemtheory.cli import main

main()
