<?php

namespace BatonTests\Support;

/** A real PHP-FPM pool, and a FastCGI client for it. */
final class Fpm
{
    public readonly Process $master;
    private $socket;

    public static function binary()
    {
        $version = PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $path = dirname(PHP_BINARY, 2) . '/sbin/php-fpm';
        $candidates = ["$path$version", $path];
        return current(array_filter($candidates, 'is_executable'));
    }

    /** $patience is how many seconds a graceful stop or a reload leaves a request. FPM's default is 0. */
    public function __construct($workers = 1, $pool = '', array $ini = [], array $wrapper = [], $patience = 5)
    {
        $directory = scratch();
        $this->socket = "$directory/fpm.sock";
        file_put_contents("$directory/fpm.conf", <<<INI
            [global]
            error_log = $directory/error.log
            process_control_timeout = $patience
            [pool]
            listen = $this->socket
            listen.backlog = 1024
            pm = static
            pm.max_children = $workers
            clear_env = no
            $pool
            INI);
        $flags = Process::flags($ini + ['display_errors' => 1, 'html_errors' => 0]);
        $this->master = new Process([...$wrapper, self::binary(), '-FR', '-y', "$directory/fpm.conf", ...$flags], true);
        // The socket is there a moment before it listens.
        $listens = '/ 00010000 .* ' . preg_quote($this->socket, '/') . '$/m';
        until(fn () => preg_match($listens, (string) @file_get_contents("/proc/{$this->master->pid}/net/unix")), 'FPM');
    }

    /** The closure's result, or else the text of the response. */
    public function run(\Closure $code)
    {
        $body = $this->finish($this->start(Script::write($code, 'echo "@" . base64_encode(serialize(%s));')))[1];
        return preg_match('/^@(\S+)$/', $body, $found) ? unserialize(base64_decode($found[1])) : $body;
    }

    public function start($script, $uri = '/', $method = 'GET')
    {
        $variables = [
            'SCRIPT_FILENAME' => $script, 'SCRIPT_NAME' => '/index.php', 'REQUEST_METHOD' => $method,
            'REQUEST_URI' => $uri, 'QUERY_STRING' => (string) parse_url($uri, PHP_URL_QUERY),
            'HTTP_HOST' => 'localhost', 'SERVER_PROTOCOL' => 'HTTP/1.1',
        ];
        $pairs = '';
        foreach ($variables as $name => $value) {
            $pairs .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
        }
        $record = fn ($type, $content = '') => pack('CCnnxx', 1, $type, 1, strlen($content)) . $content;
        $connection = stream_socket_client("unix://$this->socket");
        stream_set_timeout($connection, (int) PATIENCE);
        fwrite($connection, $record(1, pack('nx6', 1)) . $record(4, $pairs) . $record(4) . $record(5));
        return $connection;
    }

    /** The status and the body. The status is 0 if the worker died. */
    public function finish($connection)
    {
        [$records, $output] = [(string) @stream_get_contents($connection), ''];
        // The worker takes no other request until then.
        fclose($connection);
        for ($at = 0; $at + 8 <= strlen($records); $at += 8 + $record['length'] + $record['padding']) {
            $record = unpack('x/Ctype/x2/nlength/Cpadding', $records, $at);
            $output .= $record['type'] === 6 ? substr($records, $at + 8, $record['length']) : '';
        }
        [$headers, $body] = explode("\r\n\r\n", $output, 2) + ['', ''];
        return [preg_match('/^Status: (\d+)/m', $headers, $found) ? (int) $found[1] : ($output ? 200 : 0), $body];
    }

    public function __destruct()
    {
        getmypid() === $this->master->parent && $this->master->signal(Process::TERM)->wait();
    }
}
