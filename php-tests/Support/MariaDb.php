<?php

namespace BatonTests\Support;

/** A MariaDB on a socket of its own. */
final class MariaDb
{
    public readonly string $dsn;
    public readonly string $socket;
    private Process $process;

    public static function shared()
    {
        static $shared;
        return $shared ??= new self();
    }

    public function __construct()
    {
        $directory = scratch();
        $user = posix_getpwuid(posix_geteuid())['name'];
        $options = ['--no-defaults', "--datadir=$directory", "--user=$user", '--innodb-log-file-size=8M'];
        (new Process(['mariadb-install-db', ...$options], true))->wait(120);
        $access = ["--socket=$directory/socket", '--skip-networking', '--skip-grant-tables'];
        $this->process = new Process(['mariadbd', ...$options, ...$access], true);
        $this->socket = "$directory/socket";
        $this->dsn = "mysql:unix_socket=$this->socket;dbname=test";
        until(fn () => !thrown(fn () => new \PDO($this->dsn)), 'MariaDB');
    }
}
