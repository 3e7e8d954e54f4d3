from jaxfa.cli.main import main

main()
