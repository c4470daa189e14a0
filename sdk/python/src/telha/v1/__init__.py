# Generated from proto/ by sdk/generate. Do not edit.
"""The messages and enums of the contract."""

from telha.v1.errors_pb2 import *  # noqa: F403
from telha.v1.telha_pb2 import *  # noqa: F403
