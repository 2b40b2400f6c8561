"""A real PgBouncer in transaction mode, in front of a test's PostgreSQL."""

import os
import shutil
import socket
import subprocess

from tests.support.servers import Server


class PgBouncer(Server):
    """It resets a server connection after each transaction, so code that relies on a session always fails."""

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")

    def _launch(self, **options):
        settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "any", "pool_mode": "transaction", "server_reset_query_always": 1}
        settings |= {"server_idle_timeout": 2}  # each test has a database, and so a pool, of its own
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._postgres.port} user=unhaze", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        return subprocess.Popen(["pgbouncer", "pgbouncer.ini"], **options)

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
