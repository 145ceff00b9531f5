<?php

namespace BatonTests\Support;

/** A MariaDB on a socket of its own, or the MySQL whose server binary MYSQL_SERVER names. */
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

    public static function isMySql()
    {
        return (bool) getenv('MYSQL_SERVER');
    }

    public function __construct()
    {
        [$directory, $server] = [scratch(), getenv('MYSQL_SERVER') ?: 'mariadbd'];
        $user = posix_getpwuid(posix_geteuid())['name'];
        $options = ['--no-defaults', "--datadir=$directory", "--user=$user", '--loose-innodb-log-file-size=8M'];
        $install = self::isMySql() ? [$server, ...$options, '--initialize-insecure'] : null;
        (new Process($install ?? ['mariadb-install-db', ...$options], true))->wait(120);
        $this->socket = "$directory/socket";
        $access = ["--socket=$this->socket", '--skip-networking', '--skip-grant-tables', '--loose-mysqlx=0'];
        $this->process = new Process([$server, ...$options, ...$access], true);
        $this->dsn = "mysql:unix_socket=$this->socket;dbname=test";
        $create = fn () => (new \PDO("mysql:unix_socket=$this->socket"))->exec('CREATE DATABASE IF NOT EXISTS test');
        until(fn () => !thrown($create), 'the database');
    }
}
