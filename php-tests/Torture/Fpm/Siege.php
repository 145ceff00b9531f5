<?php

namespace BatonTests\Torture\Fpm;

use Baton\Lock;
use Baton\Monitor;
use Baton\TimeoutException;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Growth;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Progress;
use BatonTests\Torture\Violation;

use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

use const BatonTests\Support\PATIENCE;

/**
 * Sends requests that end in every way to two FPM pools, which compete for locks of all three classes.
 * One is reloaded and has workers terminated. The other's workers live throughout, so that a leak adds up.
 */
final class Siege
{
    private const IN_FLIGHT = 6;
    private const SAMPLES = 40;

    private readonly Pool $steady;
    private readonly Pool $troubled;
    private readonly Redis $redis;
    private readonly array $places;
    private readonly array $endings;
    private readonly int $ledger;
    private array $flying = [];
    private array $commonLocks = [];
    private array $figures = ['requests' => 0, 'refused after a wait' => 0, 'unanswered' => 0];

    /** @param int $troubleEvery Requests between one reload, hang or endless loop and the next of its kind. */
    public function __construct(
        private readonly int $seed,
        private readonly int $requests,
        private readonly int $troubleEvery = 4000,
        private readonly ?Flaw $flaw = null,
    ) {
        $this->redis = new Redis();
        $this->places = [new Place('mutex'), new Place('flock'), new Place('redis', $this->redis->url())];
        $this->steady = new Pool();
        $this->troubled = new Pool('request_terminate_timeout = 1');
        $repeat = fn ($ending, $weight) => array_fill(0, $weight, $ending);
        $this->endings = array_merge(...array_map($repeat, array_keys(Request::ENDINGS), Request::ENDINGS));
        $this->ledger = random_int(1, 0x7fffffff);
    }

    /** @return array<string, int|string> The figures. */
    public function run(): array
    {
        mt_srand($this->seed);
        Monitor::onAlert(fn () => null);
        [$ledger, $growth, $progress] = [new Ledger($this->ledger), new Growth(), new Progress('fpm')];
        try {
            for ($number = 1; $number <= $this->requests; $number++) {
                $this->send($number);
                $this->await(self::IN_FLIGHT - 1);
                if ($number % intdiv($this->requests, self::SAMPLES) === 0) {
                    array_map($growth->sample(...), [...$this->steady->workers(), ...$this->troubled->workers()]);
                }
                $progress->show($number / $this->requests, number_format($number) . ' requests');
            }
            $this->await(0);
        } finally {
            $ledger->delete();
        }
        foreach ($this->commonLocks as $cell => $lock) {
            self::comesFree($lock) || throw new Violation("Stuck: common lock $cell outlived all requests");
        }
        $this->steady->checkNoneCrashed();
        $this->troubled->checkNoneCrashed();
        ksort($this->figures);
        return $this->figures + [
            'workers terminated' => $this->troubled->logged('execution timed out'),
            'reloads' => $this->troubled->logged('reloading: execvp'),
        ] + $growth->check();
    }

    private function send(int $number)
    {
        [$pool, $ending] = match ($number % $this->troubleEvery) {
            intdiv($this->troubleEvery, 8) => [$this->troubled, Request::HANG],
            intdiv($this->troubleEvery, 2) => [$this->steady, Request::SPIN],
            default => [mt_rand(0, 2) ? $this->steady : $this->troubled, $this->endings[array_rand($this->endings)]],
        };
        $request = new Request($number, $ending, $this->places[mt_rand(0, 2)], $this->ledger, $this->flaw);
        $this->commonLocks[$request->cell] ??= $request->commonLock();
        $connection = $pool->send($request);
        $this->flying[(int) $connection] = ['connection' => $connection, 'pool' => $pool, 'request' => $request];
        $number % $this->troubleEvery === intdiv(3 * $this->troubleEvery, 4) && $this->troubled->reload();
    }

    /** Until at most $count requests are in flight. */
    private function await(int $count)
    {
        while (count($this->flying) > $count) {
            [$ready, $none] = [array_column($this->flying, 'connection'), null];
            stream_select($ready, $none, $none, (int) PATIENCE) || throw new Violation('Stuck: FPM does not answer');
            foreach ($ready as $connection) {
                ['pool' => $pool, 'request' => $request] = $this->flying[(int) $connection];
                unset($this->flying[(int) $connection]);
                $this->judge($request, $pool, $pool->receive($connection));
            }
        }
    }

    private static function comesFree(Lock $lock): bool
    {
        return !thrown(fn () => $lock->synchronized(fn () => null, 2 * PATIENCE));
    }

    private function judge(Request $request, Pool $pool, ?string $body)
    {
        $which = "request $request->number ($request->ending)";
        $outcome = match (true) {
            $body === null && $pool === $this->steady => throw new Violation("A worker died in $which"),
            $body === null => $request->ending === Request::HANG ? "ended by $request->ending" : 'unanswered',
            str_starts_with($body, '[refused] ' . TimeoutException::class) => 'refused after a wait',
            $request->expects($body) => "ended by $request->ending",
            default => throw new Violation("In $which: $body"),
        };
        // Only a worker that was killed may keep its lock for a moment, or on Redis for its TTL.
        $lock = $request->ownLock();
        if ($body === null ? !self::comesFree($lock) : !isFree($lock)) {
            throw new Violation("Stuck: the lock of $which outlived it");
        }
        $request->cleanUp();
        $this->figures['requests']++;
        $this->figures[$outcome] = ($this->figures[$outcome] ?? 0) + 1;
    }
}
