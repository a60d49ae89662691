from spgen._command import main

main()
