<?php

namespace BatonTests\Host;

use Baton\Monitor;
use Baton\Mutex;
use BatonTests\Support\Fpm;
use BatonTests\Support\TestCase;

use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;

/** The lock table when another program writes to it. */
final class DamageTest extends TestCase
{
    private const REFUSED = '/Unavailable.*(damaged\. Delete it|not a Baton table)/';

    private $table;
    private $ini;

    protected function setUp(): void
    {
        $this->table = scratch() . '/table';
        $this->ini = ['baton.table' => $this->table, 'baton.table_size' => '3M'];
    }

    public static function harms()
    {
        $overwrite = fn ($bytes) => function ($file) use ($bytes) {
            fseek($file, 4096);
            fwrite($file, $bytes(fstat($file)['size'] - 4096));
        };
        return [
            'emptied' => [fn ($file) => ftruncate($file, 0)],
            'cut in half' => [fn ($file) => ftruncate($file, 1_500_000)],
            'zeros after the header' => [$overwrite(fn ($size) => str_repeat("\0", $size))],
            'noise after the header' => [$overwrite('random_bytes')],
        ];
    }

    /** @dataProvider harms */
    public function testAllAreToldAndDeletingTheTableEndsIt($harm)
    {
        $holder = $this->holder(fn () => new Mutex('a'), $this->ini);
        $waiter = $this->contender(fn () => new Mutex('a', INF), $this->ini);
        $this->spawn(function () {
            until(fn () => ( new Mutex('a') )->status()->waiters, 'a waiter to queue');
            say();
        }, $this->ini)->next();
        $harm(fopen($this->table, 'r+'));

        foreach ([$this->contender(fn () => new Mutex('a'), $this->ini), $waiter] as $refused) {
            self::assertMatchesRegularExpression(self::REFUSED, $refused->next());
            $refused->kill();
        }
        unlink($this->table);
        $next = $this->contender(fn () => new Mutex('a'), $this->ini);
        self::assertTrue($next->isSilent(0.2));
        self::assertMatchesRegularExpression('/LockLost.*damaged/', $holder->tell()->next());
        $holder->kill();
        self::assertSame('in', $next->next());
    }

    public function testFpmWorkerOutlivesTheTruncationOfItsTable()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $fpm = new Fpm(ini: $this->ini);
        $lock = fn () => ( new Mutex('a') )->synchronized('getmypid');
        $worker = $fpm->run($lock);
        file_put_contents($this->table, '');
        $refusal = $fpm->run(fn () => (string) thrown(fn () => ( new Mutex('a') )->synchronized('time')));
        self::assertMatchesRegularExpression(self::REFUSED, $refusal);
        unlink($this->table);
        self::assertSame($worker, $fpm->run($lock));
    }

    public function testEmptyingTheStatisticsStartsThemAnew()
    {
        $child = $this->spawn(function () {
            ( new Mutex('old') )->synchronized('time');
            file_put_contents(ini_get('baton.table') . '.stats', '');
            until(fn () => isFree(new Mutex('new')) && Monitor::stats(), 'the statistics to return');
            say(array_column(Monitor::stats(), 'pattern'));
        }, $this->ini);
        self::assertSame(['new'], $child->next());
    }

    public function testBusErrorFromElsewhereGetsTheActionThatItHad()
    {
        self::needsPcntl();
        $child = $this->spawn(function () {
            pcntl_signal(SIGBUS, fn () => say('handled'));
            ( new Mutex('a') )->synchronized(fn () => posix_kill(getmypid(), SIGBUS));
            pcntl_signal_dispatch();
            file_put_contents(ini_get('baton.table'), '');
            say((string) thrown(fn () => ( new Mutex('a') )->synchronized('time')));
        }, $this->ini);
        self::assertSame('handled', $child->next());
        self::assertMatchesRegularExpression(self::REFUSED, $child->next());
    }
}
