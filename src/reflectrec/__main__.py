"""The entry point of `python -m reflectrec` and `torchrun -m reflectrec`."""

from reflectrec.cli import main

if __name__ == "__main__":
    main()
