<?php

namespace BatonTests\Torture\Fpm;

use BatonTests\Support\Fpm;
use BatonTests\Torture\Violation;

use function BatonTests\Support\scratch;

/** An FPM master with its workers, and what its log says about them. */
final class Pool
{
    public const WORKERS = 2;
    private const RELOAD = 12;

    private readonly Fpm $fpm;
    private readonly string $log;

    public function __construct(string $settings = '')
    {
        $this->log = scratch() . '/fpm.log';
        $ini = ['log_errors' => 0, 'opcache.file_update_protection' => 0];
        $this->fpm = new Fpm(self::WORKERS, "$settings\n[global]\nerror_log = $this->log", $ini);
    }

    /** @return resource */
    public function send(Request $request)
    {
        return $this->fpm->start(__DIR__ . '/index.php', '/?request=' . rawurlencode(serialize($request)));
    }

    /** The body, or null if the worker went without an answer. */
    public function receive($connection): ?string
    {
        [$status, $body] = $this->fpm->finish($connection);
        return $status ? $body : null;
    }

    public function reload()
    {
        $this->fpm->master->signal(self::RELOAD);
    }

    /** @return list<int> */
    public function workers(): array
    {
        $isChild = fn ($file) => preg_match("/\) \S {$this->fpm->master->pid} /", (string) @file_get_contents($file));
        $files = array_filter(glob('/proc/[0-9]*/stat'), $isChild);
        return array_values(array_map(fn ($file) => (int) basename(dirname($file)), $files));
    }

    public function logged(string $text): int
    {
        return substr_count(file_get_contents($this->log), $text);
    }

    /** Workers may end by themselves for a reload, or by the master's SIGTERM or SIGQUIT. */
    public function checkNoneCrashed()
    {
        if (preg_match('/^.*exited (?!with code 0 |on signal (15|3) ).*/m', file_get_contents($this->log), $found)) {
            throw new Violation("A worker crashed: $found[0]");
        }
    }
}
