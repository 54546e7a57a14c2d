"""`streamdet run`."""

import gc
import signal
import sys
import threading

from streamdet.cli.options import ConfigFile, Settings


def command(config: ConfigFile = None, settings: Settings = None) -> None:
    """Watch a Kafka topic and publish alerts, until stopped."""
    from streamdet.config import load_config
    from streamdet.kafka.reloading import Reloader
    from streamdet.reporting import logs

    reloader = Reloader(config, settings or ())
    signal.signal(signal.SIGHUP, lambda *_: reloader.request())
    loaded = load_config(config, settings or ())
    logs.configure(loaded.log)
    stop = threading.Event()

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal ends it at once, which is safe too
        threading.Thread(target=stop.set).start()  # the interrupted code may hold the event's lock

    signal.signal(signal.SIGTERM, ask_to_stop)
    signal.signal(signal.SIGINT, ask_to_stop)
    sys.setswitchinterval(0.0002)  # a commit is many short turns of the I/O threads

    from streamdet.kafka.daemon import Daemon

    daemon = Daemon(loaded, stop, reloader)
    gc.freeze()  # or each full collection stalls alerts while it walks all that was imported
    daemon.run()
