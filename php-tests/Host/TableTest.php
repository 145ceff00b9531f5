<?php

namespace BatonTests\Host;

use Baton\Mutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\Process;
use BatonTests\Support\TestCase;

use function BatonTests\Support\entries;
use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;

/** The lock table among users, namespaces and cleaners. */
final class TableTest extends TestCase
{
    private $directory;
    private $ini;

    protected function setUp(): void
    {
        $this->directory = scratch();
        chmod($this->directory, 01777);
        $this->ini = ['baton.table' => "$this->directory/table", 'baton.table_size' => '3M'];
    }

    private function attempt(array $ini = [], array $wrapper = [])
    {
        return $this->contender(fn () => new Mutex('a', 0.05), $ini + $this->ini, $wrapper)->next();
    }

    public function testUncontendedLockMakesNoSystemCall()
    {
        $trace = "$this->directory/trace";
        $child = $this->spawn(
            function () {
                ( new Mutex('warm-up') )->synchronized('time');
                for ($i = 0; $i < 20000; $i++) {
                    ( new Mutex("goods:$i") )->synchronized(fn () => null);
                }
            },
            [],
            ['strace', '-o', $trace],
        );
        self::assertSame(0, $child->wait(), $child->log());
        self::assertLessThan(3000, count(file($trace)));
    }

    public function testProcessesThatStartTogetherMeetInOneTable()
    {
        $file = "$this->directory/count";
        $this->race(16, fn () => ( new Mutex('a') )->synchronized(fn () => increment($file, 100)), $this->ini);
        self::assertStringEqualsFile($file, '16');
        self::assertSame(0600, fileperms("$this->directory/table") & 0777);
    }

    public function testDefaultTableIsSmallAndOutsideTmp()
    {
        $defaults = new Process([
            PHP_BINARY,
            '-n',
            '-d',
            'extension=' . getenv('BATON_SCRATCH') . '/libbaton.so',
            '--ri',
            'baton',
        ]);
        $defaults->wait();
        self::assertStringContainsString('baton.table => /dev/shm/baton =>', $defaults->log());
        self::assertStringContainsString('Version => ' . phpversion('baton'), $defaults->log());
        $guards = array_map(fn ($i) => ( new Mutex(str_pad("held:$i", 1024)) )->acquire(), range(1, 10000));
        self::assertFalse(isFree(new Mutex(str_pad('held:5000', 1024))));
        self::assertLessThan(30e6, filesize(ini_get('baton.table')));
    }

    public function testFpmWithAPrivateTmpMeetsTheCli()
    {
        self::needsRoot();
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $guard = ( new Mutex('private-tmp') )->acquire();
        // Of /tmp it keeps only the tests' own directory, and the checkout if that lies there.
        $private =
            'exec 3<"$BATON_SCRATCH" 4<"$0" && mount -t tmpfs none /tmp && mkdir -p "$BATON_SCRATCH" "$0"'
            . ' && mount -c --bind /proc/self/fd/3 "$BATON_SCRATCH" && mount -c --bind /proc/self/fd/4 "$0"'
            . ' && exec "$@" 3<&- 4<&-';
        $fpm = new Fpm(wrapper: ['unshare', '-m', 'sh', '-c', $private, dirname(__DIR__, 2)]);
        self::assertFalse($fpm->run(fn () => isFree(new Mutex('private-tmp'))));
        $guard->release();
        self::assertTrue($fpm->run(fn () => isFree(new Mutex('private-tmp'))));
    }

    public function testPidNamespacesNeitherStealNorKeepALock()
    {
        self::needsRoot();
        $container = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
        $holder = $this->holder(fn () => new Mutex('a'), $this->ini, $container);
        self::assertStringContainsString('by pid 1 ', $this->attempt([], $container));
        $waiter = $this->contender(fn () => new Mutex('a'), $this->ini, $container);
        self::assertTrue($waiter->isSilent(0.2));
        $holder->kill();
        self::assertSame('in', $waiter->next());
    }

    public function testReadingTheTableDoesNotEndAHold()
    {
        $guard = ( new Mutex('backup') )->acquire();
        fclose(fopen(ini_get('baton.table'), 'r'));
        self::assertFalse($this->spawn(fn () => say(isFree(new Mutex('backup'))))->next());
    }

    public function testNewcomerWaitsForTheHoldersOfADeletedTable()
    {
        $holder = $this->holder(fn () => new Mutex('a'), $this->ini);
        unlink("$this->directory/table");
        self::assertMatchesRegularExpression('/Unavailable.*was deleted/', $this->attempt());
        $waiter = $this->contender(fn () => new Mutex('a'), $this->ini);
        self::assertTrue($waiter->isSilent(0.2));
        $holder->kill();
        self::assertSame('in', $waiter->next());
    }

    public function testRunningProcessesMoveToTheNewTable()
    {
        [$file, $table] = ["$this->directory/count", $this->ini['baton.table']];
        $this->race(
            4,
            function () use ($file, $table) {
                for ($i = 0; $i < 300; $i++) {
                    ( new Mutex('a') )->synchronized(fn () => increment($file, 200));
                    ( $i % 100 ) === 50 && @unlink($table);
                }
            },
            $this->ini,
        );
        self::assertStringEqualsFile($file, '1200');
    }

    public function testIdleFpmWorkerDoesNotPinADeletedTable()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $fpm = new Fpm(ini: $this->ini);
        self::assertTrue($fpm->run(fn () => isFree(new Mutex('a'))));
        unlink("$this->directory/table");
        $this->holder(fn () => new Mutex('a'), $this->ini);
        self::assertFalse($fpm->run(fn () => isFree(new Mutex('a'))));
    }

    public function testHolderLearnsThatTheDirectoryWasReplaced()
    {
        $holder = $this->holder(fn () => new Mutex('a'), $this->ini);
        rename($this->directory, "$this->directory.old");
        mkdir($this->directory);
        self::assertMatchesRegularExpression('/LockLost.*directory/', $holder->tell()->next());
    }

    public function testFullTableIsACatchableErrorUntilEntriesAreFreed()
    {
        $child = $this->spawn(function () {
            say(
                thrown(function () use (&$guards) {
                    for ($i = 0; true; $i++) {
                        $guards[] = ( new Mutex("n$i") )->acquire();
                    }
                })->getMessage(),
            );
            hear();
        }, $this->ini);
        self::assertStringContainsString('Raise baton.table_size', $child->next());
        self::assertStringContainsString('UnavailableException', $this->attempt());
        $child->kill();
        self::assertSame('in', $this->attempt());
    }

    public function testFullSharedMemoryIsACatchableError()
    {
        self::needsRoot();
        $tiny = ['unshare', '-m', 'sh', '-c', "mount -t tmpfs -o size=1m none $this->directory && exec \"\$@\"", '-'];
        self::assertMatchesRegularExpression('/Unavailable.*table_size.*has \d MB free/', $this->attempt([], $tiny));
    }

    public function testNamesThatComeAndGoLeaveNothing()
    {
        $child = $this->spawn(function () {
            ( new Mutex('warm-up') )->synchronized('time');
            $use = fn () => [entries('/proc/self/fd'), (int) explode(' ', file_get_contents('/proc/self/statm'))[5]];
            for ($before = $use(), $i = 0; $i < 100000; $i++) {
                ( new Mutex("goods:$i") )->synchronized(
                    fn () => (new Mutex("user:$i"))
                        ->shared()
                        ->synchronized('time'),
                );
            }
            say([$before, $use()]);
        }, $this->ini);
        self::assertSame(...$child->next());
    }

    public function testOtherFilesAreRefusedAndLeftAlone()
    {
        $table = $this->ini['baton.table'];
        file_put_contents("$this->directory/precious", 'data');
        symlink("$this->directory/precious", $table);
        self::assertStringContainsString('symbolic link', $this->attempt());
        rename("$this->directory/precious", $table);
        self::assertStringContainsString('not a Baton table', $this->attempt());
        self::assertStringEqualsFile($table, 'data');
        file_put_contents($table, 'BATONTBL' . pack('V3', 99, 100, 1));
        self::assertStringContainsString('format 99', $this->attempt());
        file_put_contents($table, '');
        chmod($table, 0666);
        self::assertStringContainsString('open to all users', $this->attempt());
        self::assertStringContainsString('No such file', $this->attempt([
            'baton.table' => "$this->directory/no/table",
        ]));
    }

    public function testWrongSettingIsNamed()
    {
        $wrong = ['timeout' => 'soon', 'table' => 'relative', 'table_size' => '1K', 'group' => 'no-such-group'];
        foreach ($wrong as $name => $value) {
            self::assertStringContainsString("baton.$name ", $this->attempt(["baton.$name" => $value]));
        }
        self::assertSame('in', $this->attempt(['baton.timeout' => 'INF', 'baton.table_size' => '"4 mb"']));
    }

    public function testDaemonWithoutStandardStreamsDoesNotEchoIntoTheTable()
    {
        $this->spawn(function () {
            array_map('fclose', [STDIN, STDOUT, STDERR]);
            ( new Mutex('a') )->synchronized(fn () => print str_repeat('x', 100));
        }, $this->ini)->wait();
        self::assertSame('in', $this->attempt());
    }
}
