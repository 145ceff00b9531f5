<?xml version="1.0" encoding="UTF-8"?>
<phpunit bootstrap="php-tests/bootstrap.php" cacheResult="false" colors="true" verbose="true"
         failOnRisky="true" failOnWarning="true" convertDeprecationsToExceptions="true">
    <testsuites>
        <testsuite name="baton">
            <directory>php-tests</directory>
        </testsuite>
    </testsuites>
</phpunit>
