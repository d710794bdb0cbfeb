"""Takes e-mail addresses out of comments as they are archived, and keeps tickets that mention a given word."""

import re

import rowvault

ADDRESS = re.compile(r"\S+@\S+")


class Scrub:
    reads = ["subject"]
    changes = ["comment.body"]

    def __init__(self, unless: str) -> None:
        self.unless = unless.lower()

    def archive(self, ticket: rowvault.Record) -> object:
        if self.unless in ticket["subject"].lower():
            return rowvault.keep(f"it mentions {self.unless}")
        for comment in ticket.related("comment"):
            body, found = ADDRESS.subn("[address]", comment["body"] or "")
            if found:
                print(f"took out {found} of a comment")
                comment["body"] = body
        return rowvault.PROCEED


Hooks = rowvault.export(Scrub, version="0.1.0")
