<?php

namespace BatonTests\Support;

/** A MariaDB on a socket of its own. */
final class MariaDb
{
    public readonly string $dsn;
    private Process $process;

    public function __construct()
    {
        $directory = scratch();
        $user = posix_getpwuid(posix_geteuid())['name'];
        $options = ['--no-defaults', "--datadir=$directory", "--user=$user", '--innodb-log-file-size=8M'];
        (new Process(['mariadb-install-db', ...$options], true))->wait(120);
        $access = ["--socket=$directory/socket", '--skip-networking', '--skip-grant-tables'];
        $this->process = new Process(['mariadbd', ...$options, ...$access], true);
        $this->dsn = "mysql:unix_socket=$directory/socket;dbname=test";
        until(fn () => !thrown(fn () => new \PDO($this->dsn)), 'MariaDB');
    }
}
