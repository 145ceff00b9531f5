<?php

namespace BatonTests;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\scratch;

/** Runs the examples of the manual. The bridges' tests run those of their pages. */
final class DocsTest extends TestCase
{
    private const ROOT = __DIR__ . '/..';
    private const PAGES = [
        'README.md', 'README.zh-CN.md', 'docs/api.md', 'docs/database.md', 'docs/monitoring.md', 'docs/redis.md',
    ];

    /** A comment `<!-- run: ... -->` before an example is code that it needs. */
    public static function examples()
    {
        foreach (self::PAGES as $page) {
            $text = file_get_contents(self::ROOT . "/$page");
            preg_match_all('/(?:^<!-- run: ([^\n]*) -->\n)?^```php\n(.*?)^```/ms', $text, $found, PREG_SET_ORDER);
            foreach ($found as $number => [, $preparation, $code]) {
                yield "$page #$number" => ["$preparation\n$code"];
            }
        }
    }

    /** @dataProvider examples */
    public function testExampleRuns($code)
    {
        file_put_contents($file = scratch() . '/example.php', "<?php [, \$url, \$dsn] = \$argv; $code");
        $dsn = str_contains($code, '$dsn') ? MariaDb::shared()->url() : '';
        $example = new Process([PHP_BINARY, ...Process::flags(), $file, Redis::shared()->url(), $dsn]);
        self::assertSame(0, $example->wait(), $example->log());
        self::assertDoesNotMatchRegularExpression('/Warning|Deprecated/', $example->log());
    }

    public function testLinksLeadSomewhere()
    {
        foreach ([...glob(self::ROOT . '/*.md'), ...glob(self::ROOT . '/docs/*.md')] as $page) {
            preg_match_all('/\]\((?!https?:|#)([^)#]+)/', file_get_contents($page), $links);
            array_map(fn ($link) => self::assertFileExists(dirname($page) . "/$link", $page), $links[1]);
        }
    }
}
