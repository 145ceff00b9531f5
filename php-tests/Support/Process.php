<?php

namespace BatonTests\Support;

/** A child process that ends with this object. */
final class Process
{
    public const KILL = 9;
    public const TERM = 15;
    public const CONTINUE = 18;
    public const STOP = 19;
    /** A wrapper under which signals end a process, without a core. A shell's background job ignores some. */
    public const DEFAULT_ACTIONS = ['env', '--default-signal', 'prlimit', '--core=0'];

    public readonly int $pid;
    public readonly int $parent;
    private $handle;
    private $pipes;
    private $log;
    private $status;
    private $unread = '';
    private $output = '';

    public function __construct(array $command, $quiet = false, ?array $environment = null)
    {
        $this->log = scratch() . '/log';
        $log = ['file', $this->log, 'a'];
        $descriptors = [['pipe', 'r'], $quiet ? $log : ['pipe', 'w'], $log];
        $environment = $environment ? $environment + getenv() : null;
        $this->handle = proc_open(array_map('strval', $command), $descriptors, $this->pipes, null, $environment);
        $this->pid = $this->poll()['pid'];
        $this->parent = getmypid();
    }

    /** PHP with the extension and this run's table. $wrapper is a command to run it through. */
    public static function php(\Closure $code, array $ini = [], array $wrapper = [])
    {
        return new self([...$wrapper, PHP_BINARY, ...self::flags($ini), Script::write($code)]);
    }

    public static function flags(array $ini = [])
    {
        $ini += ['baton.table' => ini_get('baton.table'), 'display_errors' => 'stderr', 'error_reporting' => -1];
        return array_merge(...array_map(fn ($name) => ['-d', "$name=$ini[$name]"], array_keys($ini)));
    }

    public function tell($value = 'go')
    {
        return $this->type(base64_encode(serialize($value)) . "\n");
    }

    public function type($text)
    {
        fwrite($this->pipes[0], $text);
        return $this;
    }

    /** The next value that the child says. */
    public function next($patience = PATIENCE)
    {
        for ($end = now() + $patience; !preg_match('/^@(\S+)\n/m', $this->unread, $found);) {
            if (now() > $end || feof($this->pipes[1])) {
                throw new \RuntimeException("The child said nothing more.\n" . $this->log());
            }
            $this->read(0.1);
        }
        $this->unread = substr($this->unread, strpos($this->unread, $found[0]) + strlen($found[0]));
        return unserialize(base64_decode($found[1]));
    }

    /** Whether the child says nothing for $seconds. */
    public function isSilent($seconds = 0.05)
    {
        $this->read($seconds);
        return !str_contains($this->unread, '@');
    }

    private function read($seconds)
    {
        [$read, $none] = [[$this->pipes[1]], null];
        if (@stream_select($read, $none, $none, 0, (int) ($seconds * 1e6))) {
            $chunk = fread($this->pipes[1], 65536);
            $this->unread .= $chunk;
            $this->output .= $chunk;
        }
    }

    /** All that it printed so far. */
    public function log()
    {
        return $this->output . file_get_contents($this->log);
    }

    public function signal($signal)
    {
        $this->status === null && posix_kill($this->pid, $signal);
        if ($signal === self::STOP) {
            until(fn () => preg_match('/\) T/', file_get_contents("/proc/$this->pid/stat")), 'a process to stop');
        }
        return $this;
    }

    public function kill()
    {
        $this->signal(self::KILL)->wait();
    }

    /** The exit status, or the negated signal. */
    public function wait($patience = PATIENCE)
    {
        until(function () {
            isset($this->pipes[1]) && $this->read(0);
            return !$this->isRunning();
        }, 'a process to end', $patience);
        while (isset($this->pipes[1]) && ($before = $this->output) !== null) {
            $this->read(0);
            if ($this->output === $before) {
                break;
            }
        }
        return $this->status;
    }

    public function isRunning()
    {
        return $this->status === null && $this->poll()['running'];
    }

    private function poll()
    {
        $state = proc_get_status($this->handle);
        if (!$state['running']) {
            $this->status = $state['signaled'] ? -$state['termsig'] : $state['exitcode'];
        }
        return $state;
    }

    public function __destruct()
    {
        if (getmypid() === $this->parent) {
            $this->kill();
        }
    }
}
