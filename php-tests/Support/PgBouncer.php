<?php

namespace BatonTests\Support;

final class PgBouncer
{
    public readonly int $port;
    private Process $process;

    /** @param 'session'|'transaction'|'statement' $mode */
    public function __construct(Postgres $server, $mode)
    {
        [$directory, $this->port] = [scratch(), freePort()];
        file_put_contents("$directory/users", '"clerk" "hunter2"');
        file_put_contents("$directory/pgbouncer.ini", <<<INI
            [databases]
            * = host=127.0.0.1 port=$server->port
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = $this->port
            unix_socket_dir =
            auth_type = trust
            auth_file = $directory/users
            pool_mode = $mode
            INI);
        $this->process = new Process([...Postgres::unprivileged(), 'pgbouncer', "$directory/pgbouncer.ini"], true);
        until(fn () => !thrown(fn () => new \PDO($server->url(port: $this->port))), 'PgBouncer');
    }
}
