"""The Avro schemas of the topics that the shop writes."""

import json
from importlib.resources import files

ORDER = json.loads(files(__name__).joinpath("order.avsc").read_text())
STOCK_EVENT = json.loads(files(__name__).joinpath("stock_event.avsc").read_text())
