<?php

declare(strict_types=1);

namespace Baton\Support;

use Baton\LockException;
use Baton\LockLostException;
use Baton\Locks;
use Baton\QueueFullException;
use Baton\Status;
use Baton\TimeoutException;

/** @internal The `baton:` commands of both frameworks. Each returns its exit status, as the `baton` command has them. */
final class Console
{
    private const UNAVAILABLE = 69;
    private const LOST = 70;
    private const BUSY = 75;

    /** @param \Closure(string): mixed $print Prints a line raw, for a name may look like markup. */
    public function __construct(private readonly Locks $locks, private readonly \Closure $print)
    {
    }

    public function list(): int
    {
        return $this->attempt(function (): int {
            ($this->print)(Listing::of($this->locks->statuses()));
            return 0;
        });
    }

    /** @param string $name As the application spells it, or as it is listed. */
    public function release(string $name): int
    {
        return $this->attempt(function () use ($name): int {
            $config = $this->locks->config();
            if ($config->driver !== 'redis') {
                throw new \LogicException("A lock of the $config->driver driver is free as soon as its holder ends.");
            }
            $held = array_filter($this->locks->statuses(), static fn (Status $it): bool => $it->holders !== []);
            $names = array_map(static fn (Status $it): string => substr($it->name, strlen($config->namespace)), $held);
            $isListed = !in_array($name, $names, true) && str_starts_with($name, $config->namespace);
            $name = $isListed ? substr($name, strlen($config->namespace)) : $name;
            $status = $this->locks->lock($name)->status();
            $status->waiters = [];
            if ($this->locks->lease($name, null, 'release', false)->forceRelease()) {
                ($this->print)('Released ' . Listing::of([$status]));
                return 0;
            }
            $alike = array_filter($names, static fn (string $it): bool => stripos($it, $name) !== false);
            $hint = $alike === [] ? '' : ' Did you mean ' . Text::quoteAll(array_slice($alike, 0, 5)) . '?';
            ($this->print)(sprintf('Nobody holds %s.%s', Text::quote($name), $hint));
            return 1;
        });
    }

    public function doctor(): int
    {
        $status = $this->attempt(function (): int {
            // Making the table as the wrong user could lock the right one out.
            $needsTable = in_array($this->locks->config()->driver, ['local', 'database'], true);
            if ($needsTable && extension_loaded('baton') && !file_exists((string) ini_get('baton.table'))) {
                ($this->print)('note     No lock was tried, as the application has not made its table yet.');
                return 0;
            }
            $this->locks->lock('baton:doctor', guardsRows: false)->shared()->synchronized(time(...), 1.0);
            ($this->print)('ok       The application can lock.');
            return 0;
        });
        return extension_loaded('baton') && $this->examineHost() === 1 ? 1 : min($status, 1);
    }

    /**
     * @param string|null $timeout Seconds, as typed.
     * @param \Closure(): int $command
     */
    public function run(string $name, ?string $timeout, bool $skips, \Closure $command): int
    {
        return $this->attempt(function () use ($name, $timeout, $skips, $command): int {
            $lock = $this->locks->named($name);
            $wait = $skips ? 0.0 : Config::seconds(['--timeout' => $timeout], '--timeout');
            $ifBusy = function (TimeoutException|QueueFullException $busy) use ($skips): int {
                ($this->print)(($skips ? 'Skipped. ' : '') . $busy->getMessage());
                return $skips ? 0 : self::BUSY;
            };
            return (int) Attempt::run($lock, 'baton:run', $wait, $command, $ifBusy);
        }, LockException::class);
    }

    /**
     * @param \Closure(): int $work
     * @param class-string|null $only The one kind of exception to explain, where the application's own code runs.
     */
    private function attempt(\Closure $work, ?string $only = null): int
    {
        $config = $this->locks->config();
        ($this->print)(sprintf(
            'Driver %s, %snamespace %s.',
            $config->driver,
            match ($config->driver) {
                'redis' => 'prefix ' . Text::quote($config->prefix) . ', ',
                'flock' => 'directory ' . Text::quote($config->directory) . ', ',
                default => '',
            },
            Text::quote($config->namespace),
        ));
        try {
            return $work();
        } catch (LockException | \LogicException $failure) {
            if ($only !== null && !$failure instanceof $only) {
                throw $failure;
            }
            ($this->print)($failure->getMessage());
            return $failure instanceof LockLostException ? self::LOST : self::UNAVAILABLE;
        }
    }

    /** Runs `baton doctor` on the application's Redis. The environment keeps its password out of the process list. */
    private function examineHost(): int
    {
        [$config, $pipes] = [$this->locks->config(), []];
        $url = $config->driver === 'redis' ? $config->url->reveal() : '';
        $script = 'command -v baton >/dev/null || { echo "note     The baton command would check more."; exit; }; '
            . 'exec baton --prefix="$0" doctor 2>&1';
        $environment = ['BATON_REDIS' => $url] + getenv();
        $doctor = proc_open(['sh', '-c', $script, $config->prefix], [1 => ['pipe', 'w']], $pipes, null, $environment);
        if ($doctor === false || !isset($pipes[1])) {
            return 1;
        }
        ($this->print)(rtrim((string) stream_get_contents($pipes[1])));
        return min(proc_close($doctor), 1);
    }
}
