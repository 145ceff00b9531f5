<?php

namespace BatonTests\Torture;

use Baton\FlockMutex;
use BatonTests\Torture\Fpm\Siege;
use BatonTests\Torture\Nemesis\Campaign;
use BatonTests\Torture\Nemesis\History;
use BatonTests\Torture\Nemesis\Judge;
use BatonTests\Torture\Nemesis\Loss;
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

    public function testHistoryLetsAnotherEnterBesideAProcessThatIsBeingEndedUnlessThatRunsOn()
    {
        $history = new History();
        $history->doom(7);
        foreach (['7.0' => 'a', '7.1' => 'b'] as $section => $name) {
            $history->begin($section, $name, 5, 10, 11);
            $history->enter($section, $name, 1);
            $history->enter("8.$name", $name, 2);
        }
        $history->end('7.0', 'killed');
        self::assertSame([], $history->takeLosses());
        self::assertThrows(Violation::class, 'ran on', fn () => $history->leave('7.1', 1));
    }

    public function testHistoryHandsOverEachLossAndEachOverlapOnce()
    {
        $history = new History();
        foreach (['held', 'lost before its fence', 'killed', 'overlapped and killed', 'late'] as $section) {
            $history->begin($section, 'a', 5, 10, 11);
        }
        $history->enter('held', 'a', 1);
        $history->end('held', 'held');
        $history->end('lost before its fence', 'lost', 'it ran out');
        $history->enter('killed', 'a', 2);
        $history->end('killed', 'killed');
        $history->enter('overlapped and killed', 'a', 3);
        $history->enter('late', 'a', 4);
        $history->end('overlapped and killed', 'killed');
        $history->end('late', 'held');

        [$lost, $overlapped] = $losses = array_map(fn ($it) => new Loss(...$it), $history->takeLosses());
        self::assertSame(['lost before its fence', 'overlapped and killed'], array_column($losses, 'section'));
        self::assertEquals(new Loss($lost->section, 'a', 5, 10, 11, $lost->ended, 'it ran out'), $lost);
        self::assertSame('late entered a beside overlapped and killed', $overlapped->what);
        self::assertSame([], $history->takeLosses());
    }

    /** What befell process 7, which asked for "a" at 10 with a TTL of 2, entered at 20 and ended at 30. */
    public static function disruptions()
    {
        $never = 'was never cut off';
        return [
            'nothing' => [[], $never],
            'a cut for the TTL' => [[['cutOff', ['a'], 21, 23]], null],
            'a shorter cut' => [[['cutOff', ['a'], 21, 22.99]], 'for only 1.990 s'],
            'two shorter cuts' => [[['cutOff', ['a'], 21, 22.5], ['cutOff', ['a'], 23, 24]], 'for only 1.500 s'],
            'a short and a long cut' => [[['cutOff', ['a'], 21, 22], ['cutOff', ['b', 'a'], 29, 32]], null],
            'a cut of another name' => [[['cutOff', ['b'], 21, 29]], $never],
            'a cut while it waited' => [[['cutOff', ['a'], 11, 19]], $never],
            'a cut after its end' => [[['cutOff', ['a'], 31, 39]], $never],
            'a pause for the TTL' => [[['paused', [7], 21, 23]], null],
            'a shorter pause' => [[['paused', [7], 21, 22]], 'for only 1.000 s'],
            'a pause before its first instruction' => [[['paused', [7], 17, 19.9]], null],
            'a pause before it asked' => [[['paused', [7], 1, 9]], $never],
            'a pause of another process' => [[['paused', [70], 21, 29]], $never],
            'the loss of its key' => [[['lostKeys', ['a'], 21, 21.1]], null],
            'the loss of another key' => [[['lostKeys', ['b'], 21, 29]], $never],
            'a loss of keys while it waited' => [[['lostKeys', ['a'], 11, 19]], $never],
        ];
    }

    /** @dataProvider disruptions */
    public function testJudgeExcusesALossOnlyByAWholeTtlOrALostKey($disruptions, $charge)
    {
        $judge = new Judge();
        foreach ($disruptions as [$kind, $whom, $from, $to]) {
            $judge->$kind($whom, $from, $to);
        }
        $check = fn () => $judge->check(new Loss('7.0', 'a', 2, 10, 20, 30, 'it was lost'));
        $charge ? self::assertThrows(Violation::class, $charge, $check) : self::assertNull(thrown($check));
    }

    public function testJudgeWeighsOneCutAgainstEachHoldersOwnTtl()
    {
        $judge = new Judge();
        $judge->cutOff(['a'], 21, 24);
        $losses = [new Loss('7.0', 'a', 1, 10, 20, 30, ''), new Loss('8.0', 'a', 5, 10, 20, 30, '')];
        $check = fn () => $judge->check(...$losses);
        self::assertStringNotContainsString('7.0', self::assertThrows(Violation::class, '8.0', $check)->getMessage());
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
     * @testWith ["AdmitsEveryone", "/Overlap|Fence/"]
     *           ["LosesLocks", "/LockLostException/"]
     */
    public function testSoakOfSeveralHostsCatchesALockThat($flaw, $pattern)
    {
        self::needsLedger();
        self::needsReleasedBuild();
        $flaw = constant(Flaw::class . "::$flaw");
        self::assertCatches($pattern, fn () => new Hosts\Soak(1, 10_000, $flaw));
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
     * @testWith ["AdmitsEveryone", "/Unreported overlap/"]
     *           ["HidesLosses", "/Unreported overlap/"]
     *           ["LosesLocks", "/Needless loss/"]
     */
    public function testNemesisCatchesALockThat($flaw, $pattern)
    {
        self::needsTime();
        [$flaw, $plans] = [constant(Flaw::class . "::$flaw"), ['Sentinel' => ['paused holders']]];
        self::assertCatches($pattern, fn () => new Campaign($plans, 1, $flaw));
    }

    /**
     * @testWith ["AdmitsEveryone", "/Overlap/"]
     *           ["HidesLosses", "/Unreported loss/"]
     */
    public function testDatabaseNemesisCatchesALockThat($flaw, $pattern)
    {
        self::needsTime();
        [$flaw, $plans] = [constant(Flaw::class . "::$flaw"), ['PostgreSQL' => array_fill(0, 5, 'killed sessions')]];
        self::assertCatches($pattern, fn () => new Campaign($plans, 1, $flaw));
    }
}
