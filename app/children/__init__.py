"""Runs child processes and exchanges messages with them. Importing it is quick.

`Child` is a process as its parent sees it, and `Parent` is the other end. Two sockets join them.
The line carries messages. The lifeline carries nothing: when it closes, the kernel kills the child
and all that the child has started.
"""

from app.children.child import Child, python_command
from app.children.forks import kept_from_forks
from app.children.messages import Exited, Message
from app.children.parent import Parent, connect

__all__ = ["Child", "Exited", "Message", "Parent", "connect", "kept_from_forks", "python_command"]
