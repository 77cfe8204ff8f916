"""Personal fields. They load Arrow."""

from emberlog_connectors.personal.records import decrypt_personal as decrypt_personal
from emberlog_connectors.personal.records import encrypt_personal as encrypt_personal
