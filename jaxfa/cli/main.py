"""The entry point of the `jaxfa` program."""

import gc


def main() -> None:
    # Importing and tracing make a million objects that live until exit. Scanning them for garbage,
    # again and again and once more at exit, would take a third of a short run.
    gc.set_threshold(200_000)
    try:
        from jaxfa.cli.app import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        gc.freeze()
