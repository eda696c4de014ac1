from verihub.cli import main

main()
