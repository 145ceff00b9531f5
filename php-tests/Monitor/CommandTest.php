<?php

namespace BatonTests\Monitor;

use Baton\Monitor;
use Baton\Mutex;
use Baton\TimeoutException;
use BatonTests\Support\Place;
use BatonTests\Support\Process;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** The baton command. */
final class CommandTest extends TestCase
{
    private const ODD_NAME = "a\"b\\c\n\e[31m\xff库";

    private static function start(array $arguments, ?Place $at = null)
    {
        return new Process(['baton', ...$arguments], false, ['BATON_REDIS' => $at?->url ?: '']);
    }

    private static function finish(array $arguments, ?Place $at = null)
    {
        $process = self::start($arguments, $at);
        return [$process->wait(), $process->log()];
    }

    public static function places()
    {
        yield 'local' => [fn () => new Place('mutex')];
        yield 'Redis' => [fn () => new Place('redis', Redis::shared()->url())];
    }

    /** @dataProvider places */
    public function testListShowsHoldersAndWaitersAsText($place)
    {
        [$at, $name] = [$place(), self::ODD_NAME];
        [$guard, $line] = [$at->lock($name)->acquire(), __LINE__];
        $waiter = $this->waiter($at->lock($name), fn () => $at->lock($name)->shared());
        $text = self::finish(['list'], $at)[1];
        self::assertMatchesRegularExpression('/^[^\x00-\x09\x0b-\x1f]+$/u', $text);
        self::assertMatchesRegularExpression(
            '/库 +holds +exclusive .* pid ' . getmypid() . " .*CommandTest.php:$line/",
            $text,
        );
        self::assertMatchesRegularExpression("/库 +waits #1 +shared .* pid $waiter->pid /", $text);
        $locks = json_decode(self::finish(['list', '--json'], $at)[1], flags: JSON_THROW_ON_ERROR);
        $lock = current(array_filter($locks, fn ($lock) => str_starts_with($lock->name, $at->scope)));
        self::assertSame([$line, $waiter->pid], [$lock->holders[0]->line, $lock->waiters[0]->pid]);
    }

    public function testStatsInEachFormat()
    {
        [$table, $name] = [scratch() . '/table', self::ODD_NAME];
        self::assertSame([0, "[]\n"], self::finish(['stats', '--json', '--table', $table]));
        $this->spawn(fn () => array_map(fn ($it) => isFree(new Mutex($it)), ['goods:1', 'goods:2', $name]), [
            'baton.table' => $table,
        ])->wait();
        self::assertMatchesRegularExpression('/^goods:\* +Mutex +2 /m', self::finish(['stats', '--table', $table])[1]);
        $rows = json_decode(self::finish(['stats', '--json', '--table', $table])[1], true, flags: JSON_THROW_ON_ERROR);
        self::assertEquals($this->spawn(fn () => say(Monitor::stats()[0]), [
            'baton.table' => $table,
        ])->next(), $rows[0]);
        $metrics = self::finish(['stats', '--prometheus', '--table', $table])[1];
        self::assertStringContainsString(
            'baton_hold_seconds_bucket{class="Mutex",pattern="goods:*",le="+Inf"} 2',
            $metrics,
        );
        $check = new Process(['sh', '-c', 'baton stats --prometheus --table "$0" | promtool check metrics', $table]);
        self::assertSame(0, $check->wait(), $check->log());
    }

    public function testTopDrawsInATerminalAndQuits()
    {
        $guard = ( new Mutex("on:top\e") )->acquire();
        $top = new Process(['script', '-qefc', 'stty rows 40 cols 120; baton top', '/dev/null']);
        until(fn () => $top->isSilent(0.01) && str_contains($top->log(), 'on:top\x1b'), 'the lock to be drawn');
        $top->type('q');
        self::assertSame(0, $top->wait());
        self::assertStringContainsString('needs a terminal', self::finish(['top'])[1]);
    }

    /** @dataProvider places */
    public function testWatchReportsALongHoldOnceWhileItLasts($place)
    {
        $at = $place();
        $options = ['watch', '--hold', 0.2, '--interval', 0.02];
        $watchers = [
            self::start($options, $at),
            self::start([...$options, '--exec', 'echo "$BATON_MESSAGE"; cat'], $at),
        ];
        $guard = $at->lock('$(echo no)')->acquire();
        foreach ($watchers as $watcher) {
            until(
                fn () => $watcher->isSilent(0.01) && str_contains($watcher->log(), "{\"name\":\"$at->scope"),
                'a report',
            );
        }
        $watchers[0]->isSilent(0.2);
        $reports = array_map('json_decode', preg_grep("/$at->scope/", explode("\n", $watchers[0]->log())));
        self::assertSame([getmypid()], array_column($reports, 'pid'));
        self::assertStringContainsString('$(echo no)" has been held for', $watchers[1]->log());
    }

    /** A program that says its pid and its child's, and runs until it gets a line or SIGTERM. */
    private static function running(Place $at, array $options = [], $name = 'a')
    {
        $program = 'trap "exit 9" TERM; setsid sleep 1000 & echo "pids $$ $! fence $BATON_FENCE."; read -r _; exit 3';
        $run = self::start(['run', $at->scope . $name, ...$options, '--', 'sh', '-c', $program], $at);
        until(function () use ($run, &$found) {
            return $run->isSilent(0.01) && preg_match('/pids (\d+) (\d+) fence (\d+)\./', $run->log(), $found);
        }, 'the program');
        $areGone = fn () => !preg_match(
            '/\) [^Z]/',
            @file_get_contents("/proc/$found[1]/stat") . @file_get_contents("/proc/$found[2]/stat"),
        );
        return [$run, $areGone];
    }

    /** @dataProvider places */
    public function testRunHoldsTheLockAndPassesOnTheStatus($place)
    {
        $at = $place();
        [$run, $areGone] = self::running($at, ['--wide', '--shared']);
        self::assertSame([true, false], [isFree($at->lock('a:1')->shared()), isFree($at->lock('a:1'))]);
        self::assertSame([0, ''], self::finish(['run', "{$at->scope}a", '--skip', '--', 'echo', 'ran'], $at));
        [$status, $message] = self::finish(['run', "{$at->scope}a", '--timeout', 0.05, '--', 'echo', 'ran'], $at);
        self::assertSame([75, 1], [$status, preg_match("/^baton: Timed out .* pid \d+ .*\(sh\)/", $message)]);
        $waiting = self::start(['run', "{$at->scope}a", '--', 'sh', '-c', 'kill -USR1 $$'], $at);
        until(fn () => $at->lock()->status()->waiters);
        self::assertSame([3, 138, true], [$run->tell()->wait(), $waiting->wait(), until($areGone)]);
        self::assertSame(127, self::finish(['run', "{$at->scope}a", '--', 'no-such-program'], $at)[0]);
        self::assertSame(9, self::running($at)[0]->signal(Process::TERM)->wait());
        self::assertTrue(isFree($at->lock()));
    }

    public function testProgramAndItsChildrenAreGoneBeforeTheLockOfAKilledCommand()
    {
        [$run, $areGone] = self::running($at = new Place('mutex'));
        $run->kill();
        self::assertTrue($at->lock()->synchronized($areGone));

        [$run, $areGone] = self::running($at);
        posix_kill($at->lock()->status()->holders[0]->pid, Process::KILL);
        self::assertSame([137, true], [$run->wait(), $areGone()]);
    }

    public function testStoppedCommandKeepsItsLock()
    {
        [$run] = self::running($at = new Place('redis', Redis::shared()->url()), ['--ttl', 1]);
        $run->signal(Process::STOP);
        self::assertRefuses(TimeoutException::class, '', $at->lock(), 1.3);
        self::assertSame(3, $run->signal(Process::CONTINUE)->tell()->wait());
    }

    public function testProgramHasTheTerminalAndInheritsIgnoredSignals()
    {
        $program = 'kill -HUP $$; echo asking; read -r word </dev/tty; echo "got $word"; exec sleep 100';
        $shell = new Process([
            'script',
            '-qefc',
            "trap '' HUP; true | baton run terminal -- sh -c '$program'",
            '/dev/null',
        ]);
        until(fn () => $shell->isSilent(0.01) && str_contains($shell->log(), 'asking'));
        $shell->type("it\n");
        until(fn () => $shell->isSilent(0.01) && str_contains($shell->log(), 'got it'));
        self::assertSame(130, $shell->type("\x03")->wait());
        self::assertTrue(( new Mutex('terminal') )->synchronized(fn () => true));
    }

    public function testRunReportsAnySignalAndSparesChildrenThatItInherited()
    {
        $run = new Process([
            'bash',
            '-c',
            'exec baton run logged -- sh -c "echo line; kill -34 \$\$" > >(sleep 0.2; cat)',
        ]);
        self::assertSame(128 + 34, $run->wait());
        self::assertTrue(until(fn () => $run->isSilent(0.01) && $run->log() === "line\n"));
    }

    public function testRunRefusesToGuessTheTable()
    {
        $run = new Process(['baton', 'run', 'a', '--', 'echo', 'ran'], false, ['PHP_INI_SCAN_DIR' => scratch()]);
        self::assertSame([1, 1], [$run->wait(), preg_match('/^baton: .*--table$/', $run->log())]);
    }

    public function testProgramIsKilledBeforeItsLeaseRunsOut()
    {
        $proxy = new Proxy(Redis::shared());
        $at = new Place('redis', Redis::shared()->url());
        [$run, $areGone] = self::running($at->via($proxy->url()), ['--ttl', 1]);
        $proxy->fail(blackHole: true);
        self::assertTrue($at->lock()->synchronized($areGone));
        self::assertSame(70, $run->wait());
    }

    public function testReleaseHandsOverAndTheOldHolderLearnsOfIt()
    {
        $at = new Place('redis', Redis::shared()->url());
        [$run, $areGone] = self::running($at);
        $waiter = $this->waiter($at->lock(), fn () => $at->lock());
        self::assertStringContainsString('held by pid ', self::finish(['release', "{$at->scope}a"], $at)[1]);
        self::assertSame(['in', 70, true], [$waiter->next(), $run->wait(), until($areGone)]);
        [$status, $message] = self::finish(['release', 'none'], $at);
        self::assertSame([1, true], [$status, str_starts_with($message, 'baton: nobody holds "none" in database 0')]);
        self::assertStringContainsString('needs --redis', self::finish(['release', 'none'])[1]);
    }

    public function testDoctorSaysWhatToChange()
    {
        isFree(new Mutex('makes the table'));
        $redis = new Redis("maxmemory 100mb\nmaxmemory-policy allkeys-lru\nuser shop on >hunter2 ~* +@all -publish");
        $replica = $redis->replica();
        [$status, $report] = self::finish(['doctor', '--redis', "redis://shop:hunter2@127.0.0.1:$redis->port"]);
        self::assertSame(1, $status);
        $findings = [
            'ok .*can lock in the table',
            'ok .*"php" has the extension',
            'PROBLEM .*noeviction',
            'note .*&baton:wake',
            'ok .*1 replica',
        ];
        foreach ([...$findings, ...( posix_geteuid() ? [] : ['PROBLEM .*baton.group .*www-data'] )] as $finding) {
            self::assertMatchesRegularExpression("/^$finding/m", $report);
        }
        $redis->process->kill();
        $report = self::finish(['doctor', '--redis', "redis://shop:hunter2@127.0.0.1:$redis->port"])[1];
        self::assertMatchesRegularExpression('/^PROBLEM .*Connection refused/m', $report);
        self::assertStringNotContainsString(
            'hunter2',
            $report . self::finish(['--help'], new Place('redis', 'redis://:hunter2@x'))[1],
        );
        $bare = new Process(['baton', 'doctor'], false, ['PHP_INI_SCAN_DIR' => scratch()]);
        $bare->wait();
        self::assertMatchesRegularExpression('/^PROBLEM .*"php" lacks the extension/m', $bare->log());
    }

    public function testDoctorNamesAHostFileThatCannotBeUsed()
    {
        $at = new Place('redis', Redis::shared()->url());
        $report = self::finish(['doctor', '--table', $at->file('missing/table')], $at)[1];
        self::assertMatchesRegularExpression('/^note .*killed holder.*host file .*missing.table\.host/m', $report);
        self::assertStringNotContainsString('host file', self::finish(['doctor'], $at)[1]);
    }

    /**
     * @testWith ["noeviction", "+info", "", "ok .*evicts no keys"]
     *           ["volatile-lru", "+info", "", "ok .*only keys with a TTL.*\nok .*notifies"]
     *           ["allkeys-lru", "+info", "", null]
     *           ["allkeys-lru", "+info", "?allow_eviction=1", "note .*may evict"]
     *           ["volatile-lru", "-info", "", "note .*hides its eviction policy"]
     *           ["noeviction", "-wait", "", null]
     *           ["noeviction", "-wait", "?replicas=0", "note .*no replica"]
     */
    public function testDoctorReachesTheVerdictOfALock($policy, $rules, $options, $finding)
    {
        $redis = new Redis("maxmemory 100mb\nmaxmemory-policy $policy");
        $replica = $redis->replica();
        $at = new Place('redis', $redis->userUrl($rules) . $options);
        $refusal = thrown(fn () => isFree($at->lock()))?->getMessage();
        self::assertSame($finding === null, $refusal !== null);
        $finding ??= 'PROBLEM +' . preg_quote(strstr($refusal, 'Redis at'), '/');
        $report = self::finish(['doctor'], $at)[1];
        self::assertMatchesRegularExpression("/^$finding/m", $report);
        self::assertSame($refusal === null, str_contains($report, 'Redis grants'));
    }
}
