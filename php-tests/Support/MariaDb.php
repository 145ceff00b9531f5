<?php

namespace BatonTests\Support;

/** A MariaDB, or the MySQL whose server binary MYSQL_SERVER names. */
final class MariaDb extends SqlServer
{
    protected const DRIVER = 'pdo_mysql';
    protected const CRASH = Process::KILL;
    protected const OWNER = '';

    public readonly string $socket;

    public static function isMySql()
    {
        return (bool) getenv('MYSQL_SERVER');
    }

    private function basics()
    {
        $user = posix_getpwuid(posix_geteuid())['name'];
        $small = ['--loose-innodb-log-file-size=8M', '--innodb-flush-log-at-trx-commit=2'];
        return ['--no-defaults', "--datadir=$this->directory/data", "--user=$user", ...$small];
    }

    protected function install()
    {
        $this->socket = "$this->directory/socket";
        $install = self::isMySql()
            ? [getenv('MYSQL_SERVER'), ...$this->basics(), '--initialize-insecure']
            : ['mariadb-install-db', ...$this->basics(), '--auth-root-authentication-method=normal', '--skip-test-db'];
        (new Process($install, true))->wait(120);
        return "mysql:unix_socket=$this->socket;user=root;dbname=test";
    }

    protected function command()
    {
        file_put_contents("$this->directory/init.sql", "CREATE DATABASE IF NOT EXISTS test;\n");
        return [
            getenv('MYSQL_SERVER') ?: 'mariadbd', ...$this->basics(), "--socket=$this->socket", "--port=$this->port",
            '--bind-address=127.0.0.1', '--skip-name-resolve', '--loose-mysqlx=0', '--skip-log-bin',
            "--init-file=$this->directory/init.sql", "--server-id=$this->port", ...$this->options,
        ];
    }

    protected function prepare()
    {
        $this->admin()->exec("CREATE USER clerk IDENTIFIED BY 'hunter2'");
        $this->admin()->exec('GRANT ALL ON `test%`.* TO clerk');
    }

    public function url($database = null, $port = null)
    {
        [$database, $port] = [$database ?? 'test', $port ?? $this->port];
        return "mysql:host=127.0.0.1;port=$port;dbname=$database;user=clerk;password=hunter2";
    }

    public function sessionOf(\PDO $pdo)
    {
        return (int) $pdo->query('SELECT CONNECTION_ID()')->fetchColumn();
    }

    public function kill($session)
    {
        thrown(fn () => $this->admin()->exec("KILL $session"));
        until(fn () => !$this->column("SELECT 1 FROM information_schema.processlist WHERE id = $session"), 'its end');
    }

    public function interrupt($session)
    {
        thrown(fn () => $this->admin()->exec("KILL QUERY $session"));
    }

    public function sessions()
    {
        return $this->column("SELECT id FROM information_schema.processlist WHERE user = 'clerk'");
    }

    public function waiting()
    {
        return $this->column("SELECT id FROM information_schema.processlist WHERE state = 'User lock'");
    }
}
