from rag_tools.cli import main

main()
