"""The entry points. Each imports only its own program."""


def main() -> None:
    from cuzk import cli

    cli.main()


def bench() -> None:
    from cuzk.cli.cuzk_bench import main

    main.main()


if __name__ == "__main__":
    main()
