from torchkiln.cli import main

main()
