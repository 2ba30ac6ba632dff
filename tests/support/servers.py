"""Throwaway database servers on a loopback port, for tests and benchmarks.

`python -m tests.support.servers postgres` exits with 0 if that server is installed.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

PASSWORD = "tulip-4471-fake"
_PROJECT = Path(__file__).parents[2]


def _program(name, *folders):
    """On the PATH, or else in one of `folders`."""
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).resolve() if found else None


class _Server:
    """`start` after `stop` brings the same data back, on the same port."""

    user = None

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sureflow-server-"))
        self._process = None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def __enter__(self):
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self._command(), stdout=output, stderr=output, user=self.user, cwd=self.folder
            )
        deadline = time.monotonic() + 120
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)

    def stop(self):
        """Abruptly: PostgreSQL has to recover from its log afterwards."""
        if self._process:
            self._process.send_signal(self._abort)
            self._process.wait()


class Postgres(_Server):
    _abort = signal.SIGQUIT

    @staticmethod
    def program():
        versions = Path("/usr/lib/postgresql").glob("*/bin")
        return _program("initdb", *sorted(versions, key=lambda p: -float(p.parent.name)))

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        Database(self, "postgres").run(f"CREATE DATABASE {name}")
        return Database(self, name)

    def _create(self):
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # which PostgreSQL refuses
            self.user = "nobody"
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        options = "-D data -U postgres -A password --pwfile password -E UTF8 --no-locale --no-sync"
        command = [self.program(), *options.split()]
        subprocess.run(command, check=True, capture_output=True, user=self.user, cwd=self.folder)

    def _command(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        options = [part for setting in settings for part in ("-c", setting)]
        return [self.program().with_name("postgres"), "-D", "data", "-p", str(self.port), *options]

    def _answers(self):
        import psycopg

        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Database:
    """Reads and writes with psycopg, so it shares no code with the stores that it checks."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url(name)

    def connect(self, **options):
        import psycopg

        return psycopg.connect(self.url, **options)

    def run(self, sql, values=None):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(sql, values)
            return cursor.fetchall() if cursor.description else None

    def value(self, sql):
        return self.run(sql)[0][0]


class MariaDB(_Server):
    _abort = signal.SIGKILL
    _options = ("--no-defaults", "--user=root", "--innodb-buffer-pool-size=64M")

    @staticmethod
    def program():
        return _program("mariadbd", "/usr/sbin")

    def url(self, database):
        return f"mysql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        MySQLDatabase(self, None).run(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return MySQLDatabase(self, name)

    def as_root(self, script):
        """For what the tests' own user may not do, such as granting."""
        import pymysql

        with pymysql.connect(unix_socket=f"{self.folder}/socket", user="root") as connection:
            for statement in script.split(";"):
                connection.query(statement)

    def _create(self):
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS tester IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO tester;\n"
        )
        subprocess.run(self._installer(), check=True, capture_output=True)

    def _installer(self):
        return ["mariadb-install-db", *self._common(), "--skip-test-db", "--skip-name-resolve"]

    def _command(self):
        return [self.program(), *self._common(), f"--init-file={self.folder}/init.sql"]

    def _common(self):
        places = [f"--datadir={self.folder}/data", f"--socket={self.folder}/socket"]
        quick = ["--innodb-flush-log-at-trx-commit=2", "--skip-log-bin", "--performance-schema=0"]
        return [*self._options, *places, *quick, "--bind-address=127.0.0.1", f"--port={self.port}"]

    def _answers(self):
        import pymysql

        try:
            MySQLDatabase(self, None).connect().close()
        except pymysql.OperationalError:
            return False
        return True


class MySQL(MariaDB):
    @staticmethod
    def program():
        """Not from the PATH, where `mysqld` may be MariaDB."""
        found = _PROJECT / ".venv/mysql/bin/mysqld"
        return found if found.exists() else None

    def _installer(self):
        return [self.program(), *self._common(), "--initialize-insecure"]

    def _command(self):
        return [*super()._command(), "--mysqlx=0"]


class MySQLDatabase(Database):
    def connect(self):
        import pymysql

        return pymysql.connect(
            host="127.0.0.1",
            port=self.server.port,
            user="tester",
            password=PASSWORD,
            database=self.name,
            autocommit=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
        )

    def run(self, sql, values=None):
        """Of several statements, the last one's rows are returned."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql, values)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)


class MongoDB(_Server):
    _abort = signal.SIGKILL

    @staticmethod
    def program():
        return _program("mongod", _PROJECT / ".venv/mongodb/bin")

    def url(self, database=""):
        return f"mongodb://127.0.0.1:{self.port}/{database}"

    def _create(self):
        (self.folder / "data").mkdir()

    def _command(self):
        options = f"--dbpath data --bind_ip 127.0.0.1 --port {self.port} --nounixsocket"
        return [self.program(), *options.split(), "--wiredTigerCacheSizeGB", "0.25"]

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class S3(_Server):
    """moto. Clients get every setting from `options`, so none looks for credentials elsewhere."""

    _abort = signal.SIGKILL

    @staticmethod
    def program():
        return _program("moto_server", Path(sys.executable).parent)

    @property
    def options(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "test-key-id",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
        }

    def filesystem(self):
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(
            access_key="test-key-id",
            secret_key=PASSWORD,
            region="us-east-1",
            endpoint_override=self.options["AWS_ENDPOINT_URL"],
        )

    def client(self):
        import boto3

        keys = {"aws_access_key_id": "test-key-id", "aws_secret_access_key": PASSWORD}
        endpoint = self.options["AWS_ENDPOINT_URL"]
        return boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)

    def _create(self):
        """It keeps its objects in memory."""

    def _command(self):
        return [self.program(), "-H", "127.0.0.1", "-p", str(self.port)]

    _answers = MongoDB._answers


def _serve(server, driver):
    pytest.importorskip(driver)
    if server.program() is None:
        pytest.skip(f"{server.__name__} is not installed; `.ci/install-servers` installs it")
    with server() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    yield from _serve(Postgres, "psycopg")


@pytest.fixture
def postgres(postgres_server):
    """An empty database."""
    return postgres_server.new_database()


@pytest.fixture(scope="session")
def mariadb_server():
    yield from _serve(MariaDB, "pymysql")


@pytest.fixture
def own_mariadb_server():
    """For a test that other tests' databases would disturb."""
    yield from _serve(MariaDB, "pymysql")


@pytest.fixture(scope="session")
def mysql_server():
    yield from _serve(MySQL, "pymysql")


@pytest.fixture(params=["mariadb", "mysql"])
def mysql(request):
    """An empty database, in each of the two servers."""
    return request.getfixturevalue(f"{request.param}_server").new_database()


@pytest.fixture(scope="session")
def mongodb_server():
    yield from _serve(MongoDB, "pymongo")


@pytest.fixture
def mongodb(mongodb_server):
    """An empty database, as pymongo gives it."""
    import pymongo

    with pymongo.MongoClient(mongodb_server.url(), uuidRepresentation="standard") as client:
        yield client[f"db_{uuid.uuid4().hex[:12]}"]


@pytest.fixture(scope="session")
def s3_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield from _serve(S3, "moto")


if __name__ == "__main__":
    _SERVERS = {"postgres": Postgres, "mongodb": MongoDB, "mariadb": MariaDB, "mysql": MySQL}
    sys.exit(_SERVERS[sys.argv[1]].program() is None)
