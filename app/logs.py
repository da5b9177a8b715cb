"""One log format for the API and the workers."""

import logging


def configure_logging(level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("optbench").setLevel(level)
    logging.getLogger("dbos").setLevel(logging.ERROR)
