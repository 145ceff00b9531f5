<?php

namespace BatonTests\Torture\Nemesis;

use Baton\DatabaseMutex;
use Baton\LockLostException;
use Baton\Monitor;
use Baton\TimeoutException;
use Baton\UnavailableException;
use BatonTests\Torture\Flaw;

use function Baton\all;
use function BatonTests\Support\now;
use function BatonTests\Support\thrown;

/**
 * Reads and increments counters in the database that has the locks. Nothing but the lock keeps two writers
 * apart, and the second to write a value breaks the primary key of `steps`. Each event is a line in a log.
 */
final class DatabaseClient
{
    public const NAMES = ['a', 'b', 'c'];

    private ?\PDO $pdo = null;
    private int $session = 0;

    public function __construct(private string $url, private string $log, int $seed, private ?Flaw $flaw)
    {
        mt_srand($seed);
        Monitor::onAlert(fn () => null);
    }

    public function run()
    {
        for ($connect = $this->connect(...); true; usleep(mt_rand(0, 2000))) {
            [$name, $writes] = [self::NAMES[array_rand(self::NAMES)], mt_rand(0, 3) > 0];
            $lock = new DatabaseMutex($connect, "shop:$name");
            $lock = match (mt_rand(0, 9)) {
                0 => str_starts_with($this->url, 'pgsql') ? (new DatabaseMutex($connect, 'shop'))->wide() : $lock,
                1 => all($lock, new DatabaseMutex($connect, 'shop:' . self::NAMES[array_rand(self::NAMES)])),
                default => $lock,
            };
            [$lock, $timeout] = [$writes ? $lock : $lock->shared(), [0.0, 0.05, 3.0, 3.0][mt_rand(0, 3)]];
            [$code, $asked] = [fn () => $this->section($name, $writes), now()];
            try {
                $this->flaw ? $this->flaw->synchronized($lock, $code, $timeout) : $lock->synchronized($code, $timeout);
                $this->note('held', $name);
            } catch (LockLostException $lost) {
                $this->note('lost', [$this->session, $asked, now(), $lost->getMessage()]);
            } catch (TimeoutException | UnavailableException) {
                usleep(10_000);
            } catch (\PDOException $failure) {
                // Only a cancelled statement leaves the lock held.
                $isCancel = preg_match('/57014|1317/', $failure->getMessage());
                $isCancel || $this->note('violation', 'Unreported loss: ' . $failure->getMessage());
            }
            thrown(fn () => $this->pdo?->inTransaction() && @$this->pdo->rollBack());
        }
    }

    private function connect(): \PDO
    {
        if ($this->pdo === null || Monitor::isCut($this->pdo)) {
            $pdo = @new \PDO($this->url);
            $id = str_starts_with($this->url, 'pgsql') ? 'pg_backend_pid()' : 'CONNECTION_ID()';
            [$this->session, $this->pdo] = [@$pdo->query("SELECT $id")->fetchColumn(), $pdo];
        }
        return $this->pdo;
    }

    private function section(string $name, bool $writes)
    {
        $pdo = $this->flaw === Flaw::AdmitsEveryone ? $this->connect() : $this->pdo;
        $read = fn () => (int) @$pdo->query("SELECT MAX(n) FROM steps WHERE name = '$name'")->fetchColumn();
        $writes && @$pdo->beginTransaction();
        $value = $read();
        usleep(mt_rand(0, mt_rand(0, 99) ? 3_000 : 200_000));
        if (!$writes) {
            return $read() === $value || $this->note('violation', "Overlap: a writer entered $name beside a reader");
        }
        $failure = thrown(fn () => @$pdo->exec("INSERT INTO steps VALUES ('$name', $value + 1)"));
        if (str_starts_with((string) $failure?->getCode(), '23')) {
            return $this->note('violation', "Overlap: two writers of $name read $value");
        }
        $failure ? throw $failure : @$pdo->commit();
    }

    private function note(string $event, $details)
    {
        file_put_contents($this->log, json_encode([$event, $details]) . "\n", FILE_APPEND);
    }
}
