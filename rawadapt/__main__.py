"""`python -m rawadapt`, which `torchrun -m rawadapt` also uses."""

from rawadapt.cli import main

if __name__ == "__main__":
    main()
