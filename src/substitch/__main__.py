"""`python -m substitch`."""

from substitch.cli.main import main

if __name__ == "__main__":
    main()
