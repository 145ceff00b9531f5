<?php

namespace BatonTests\Torture;

use Baton\FlockMutex;
use BatonTests\Torture\Fpm\Siege;
use BatonTests\Torture\Nemesis\Campaign;
use BatonTests\Torture\Nemesis\History;
use BatonTests\Torture\Nemesis\Servers;
use BatonTests\Torture\Soak\Soak;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** The checkers can fail. Those that need a whole torture for it run in `scripts/torture checkers`. */
final class CheckersTest extends TortureCase
{
    private static function assertCatches(string $pattern, \Closure $make)
    {
        self::assertMatchesRegularExpression($pattern, print_r(Outcome::of($make), true));
    }

    private static function needsTime()
    {
        self::needs(getenv('BATON_TORTURE'), 'more time: run scripts/torture checkers');
    }

    public function testLedgerSeesEachKindOfOverlapAndAnOldFence()
    {
        self::needsLedger();
        [$ledger, $stamp] = [new Ledger(), 10 ** (Ledger::STAMP - 1)];
        $beside = fn ($outer, $inner, $cell) => fn ()
            => $ledger->$outer(0, 8, $stamp + 1, fn () => $ledger->$inner($cell, 1, $stamp + 2, null));
        foreach ([['read', 'write'], ['write', 'write'], ['write', 'read']] as [$outer, $inner]) {
            self::assertThrows(Violation::class, 'Overlap', $beside($outer, $inner, 7));
            $beside($outer, $inner, 8)();
        }
        $beside('read', 'read', 7)();
        $ledger->fence(0, 5);
        self::assertThrows(Violation::class, 'came after 5', fn () => $ledger->fence(0, 5));
    }

    public function testHistorySeesALostUpdateARepeatedFenceAndTheWrongHolderTold()
    {
        $history = new History();
        $history->enter('early', 'a', 1);
        $history->enter('late', 'a', 2);
        self::assertThrows(Violation::class, 'had the fence 2', fn () => $history->enter('twin', 'a', 2));
        self::assertThrows(Violation::class, 'was lost', fn () => $history->leave('late', 0));
        $history->end('late', 'lost');
        self::assertThrows(Violation::class, 'Unreported overlap', fn () => $history->end('early', 'held'));
    }

    public function testHistoryWantsTheEarlierOfAReaderAndAWriterTold()
    {
        foreach ([true, false] as $firstWrites) {
            $history = new History();
            $history->enter('early', 'a', 1, $firstWrites);
            $history->enter('late', 'a', 2, !$firstWrites);
            $history->end('late', 'lost');
            self::assertThrows(Violation::class, 'Unreported overlap', fn () => $history->end('early', 'held'));
        }
    }

    public function testKeyThatWouldStayBehindIsSeen()
    {
        $servers = new Servers('Sentinel', null);
        $servers->primaryOf('a')->call('SET', 'a', 1, 'EX', 30);
        self::assertSame([true, false], [$servers->areEmptyWithin(60), $servers->areEmptyWithin(1)]);
        $servers->primaryOf('a')->call('PERSIST', 'a');
        self::assertFalse($servers->areEmptyWithin(60));
    }

    /**
     * @testWith ["KiB"]
     *           ["descriptors"]
     *           ["threads"]
     */
    public function testGrowthIsSeenIn($what)
    {
        $child = $this->spawn(function () use ($what) {
            for ($kept = []; hear(); say()) {
                $file = scratch() . '/file';
                $kept[] = $what === 'KiB' ? str_repeat('x', 200_000) : fopen($file, 'c');
                // A wait that times out leaves a thread for as long as the file is held.
                if ($what === 'threads' && flock(end($kept), LOCK_EX)) {
                    thrown(fn () => (new FlockMutex($file))->synchronized('time', 0.05));
                }
            }
        });
        $growth = new Growth();
        for ($step = 0; $step < 12; $step++) {
            $child->tell()->next();
            $growth->sample($child->pid);
        }
        self::assertThrows(Violation::class, $what, $growth->check(...));
    }

    /**
     * @testWith ["AdmitsEveryone", "exclusive", "/^Overlap: another/"]
     *           ["AdmitsEveryone", "permits", "/^Overlap: \\d+ hold/"]
     *           ["StaysHeld", "exclusive", "/^Stuck/"]
     *           ["Leaks", "exclusive", "/^Growth/"]
     */
    public function testSoakCatchesALockThat($flaw, $mode, $pattern)
    {
        self::needsTime();
        self::needsSoak();
        [$flaw, $patience] = [constant(Flaw::class . "::$flaw"), $flaw === 'StaysHeld' ? 1 : 60];
        self::assertCatches($pattern, fn () => new Soak(1, 200_000, $patience, [$mode], $flaw));
    }

    /**
     * @testWith ["AdmitsEveryone", "/\\[violation] Overlap/"]
     *           ["StaysHeld", "/^Stuck/"]
     *           ["Leaks", "/^Growth/"]
     */
    public function testFpmSiegeCatchesALockThat($flaw, $pattern)
    {
        self::needsTime();
        self::needsFpm();
        $flaw = constant(Flaw::class . "::$flaw");
        self::assertCatches($pattern, fn () => new Siege(1, 2000, 100_000, $flaw));
    }

    /**
     * @testWith ["AdmitsEveryone"]
     *           ["HidesLosses"]
     */
    public function testNemesisCatchesALockThat($flaw)
    {
        self::needsTime();
        [$flaw, $plans] = [constant(Flaw::class . "::$flaw"), ['Sentinel' => ['paused holders']]];
        self::assertCatches('/Unreported overlap/', fn () => new Campaign($plans, 1, $flaw));
    }
}
