"""Network namespaces that can reach each other, and nothing else. It needs root and iproute2."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

HUB = 0


@dataclass(frozen=True)
class Network:
    """Hosts with numbers. The hub has a bridge, and each of the others has a cable to it."""

    name: str

    def namespace(self, host: int) -> str:
        return f"{self.name}-{host}"

    def address(self, host: int) -> str:
        return f"198.18.0.{host + 1}"  # a range that is reserved for benchmarks

    def command(self, host: int, *words: object) -> list[str]:
        return ["ip", "netns", "exec", self.namespace(host), *map(str, words)]

    def cut_off(self, host: int) -> None:
        """Its packets are dropped, and neither side is told."""
        self._ip(HUB, f"link set port{host} nomaster")

    def connect(self, host: int) -> None:
        self._ip(HUB, f"link set port{host} master cable up")

    @contextmanager
    def built(self, hosts: int) -> Iterator[None]:
        """The hub and that many other hosts. The machine's own network is not changed."""
        with ExitStack() as stack:
            for host in range(hosts + 1):
                namespace = self.namespace(host)
                subprocess.run(["ip", "netns", "add", namespace], check=True)
                stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
                if host == HUB:
                    self._ip(HUB, "link add cable address 02:00:00:00:00:01 type bridge")
                else:
                    self._ip(HUB, f"link add port{host} type veth peer cable netns {namespace}")
                    self.connect(host)
                self._ip(host, f"address add {self.address(host)}/24 dev cable")
                self._ip(host, "link set cable up")
                self._ip(host, "link set lo up")
            yield

    def _ip(self, host: int, words: str) -> None:
        subprocess.run(["ip", "-netns", self.namespace(host), *words.split()], check=True)
