<?php

namespace BatonTests\Support;

/** A real Apache with mod_php, on loopback. */
final class Apache
{
    private const BINARY = '/usr/sbin/apache2';
    private const MODULES = '/usr/lib/apache2/modules';
    private const PHP = self::MODULES . '/libphp' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION . '.so';

    public readonly Process $master;
    private readonly int $port;

    public static function isInstalled()
    {
        return is_executable(self::BINARY) && is_file(self::PHP) && str_starts_with(PHP_BINARY, '/usr/bin/');
    }

    /** It answers every request with these statements, as its user may not be able to read the tests. */
    public function __construct(string $code)
    {
        [$this->port, $modules, $php] = [freePort(), self::MODULES, self::PHP];
        file_put_contents(($directory = scratch()) . '/script.php', "<?php $code");
        file_put_contents("$directory/apache.conf", <<<CONF
            LoadModule mpm_prefork_module $modules/mod_mpm_prefork.so
            LoadModule authz_core_module $modules/mod_authz_core.so
            LoadModule php_module $php
            Listen 127.0.0.1:$this->port
            ServerName localhost
            User nobody
            Group nogroup
            PidFile $directory/pid
            ErrorLog $directory/error.log
            DocumentRoot $directory
            SetHandler application/x-httpd-php
            CONF);
        // It signals its whole process group.
        $this->master = new Process(['setsid', self::BINARY, '-f', "$directory/apache.conf", '-DFOREGROUND'], true);
        until(fn () => @stream_socket_client("tcp://127.0.0.1:$this->port"), 'Apache');
    }

    /** Returns the connection. */
    public function start()
    {
        fwrite($connection = stream_socket_client("tcp://127.0.0.1:$this->port"), "GET /script.php HTTP/1.0\r\n\r\n");
        return $connection;
    }

    public function __destruct()
    {
        // It misses one that comes while it restarts.
        until(fn () => !$this->master->signal(Process::TERM)->isRunning(), 'Apache to stop');
    }
}
